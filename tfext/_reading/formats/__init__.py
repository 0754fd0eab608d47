"""Files, and the formats that decode them into Arrow record batches."""
