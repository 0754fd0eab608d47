"""The canned Estimators: a `FeatureModel` with the old update rules and the old variable names.

`classes` has their arguments, and `estimator` makes a `model` of those. `state` adds the step and
the optimizers, which follow the old `rules`. That runs in the `loop`, or as a `model_fn`.
"""
