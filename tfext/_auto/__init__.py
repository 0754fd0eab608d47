"""`fit`: from a table to a trained ready model.

labels -> held-out rows -> settings -> columns -> encoded blocks -> an ensemble -> one `dnn`
"""

from tfext._auto.fitting import fit
