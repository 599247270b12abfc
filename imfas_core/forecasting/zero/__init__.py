"""imfas_zero: an LSTM, meta-learned once on generated searches, that forecasts one with no history."""
