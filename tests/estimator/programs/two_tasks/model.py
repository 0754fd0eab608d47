"""ESMM: the chance of a purchase is that of a click times that of a purchase after one."""

import tensorflow as tf
from tensorflow.python.estimator.canned import head as head_lib


def tower(net, units, training):
    for size in units:
        net = tf.layers.dense(net, size, use_bias=False)
        net = tf.nn.relu(tf.layers.batch_normalization(net, momentum=0.9, training=training))
    return tf.layers.dense(net, 1, kernel_regularizer=lambda w: 0.01 * tf.nn.l2_loss(w))


def model_fn(features, labels, mode, params):
    training = mode == tf.estimator.ModeKeys.TRAIN
    net = tf.feature_column.input_layer(features, params["columns"])
    logits = {}
    for task in ["click", "buy"]:
        with tf.variable_scope(task, partitioner=tf.fixed_size_partitioner(1)):
            logits[task] = tower(net, params["units"], training)
    click = tf.sigmoid(logits["click"], name="click_chance")
    buy = click * tf.sigmoid(logits["buy"])
    if mode == tf.estimator.ModeKeys.PREDICT:
        predictions = {"click": click, "buy": buy}
        outputs = {
            "serving_default": tf.estimator.export.PredictOutput(predictions),
            "regress": tf.estimator.export.RegressionOutput(buy),
        }
        return tf.estimator.EstimatorSpec(mode, predictions, export_outputs=outputs)

    head = head_lib._binary_logistic_head_with_sigmoid_cross_entropy_loss(
        loss_reduction=tf.losses.Reduction.SUM_OVER_BATCH_SIZE
    )
    clicked, bought = (tf.reshape(labels[task], [-1, 1]) for task in ["click", "buy"])
    loss = head.create_loss(features, mode, logits["click"], clicked).training_loss
    loss += tf.losses.log_loss(bought, buy) + tf.losses.get_regularization_loss()
    tf.summary.histogram("buy", buy)
    if mode == tf.estimator.ModeKeys.EVAL:
        metrics = {
            "click_auc": tf.metrics.auc(clicked, click),
            "buy_accuracy": tf.metrics.accuracy(bought, tf.round(buy)),
        }
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metrics)

    step = tf.train.get_global_step()
    optimizer = tf.train.AdamOptimizer(tf.train.exponential_decay(params["rate"], step, 10, 0.5))
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        train_op = optimizer.minimize(loss, global_step=step)
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)
