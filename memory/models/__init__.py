"""The local text models: the encoder, the classifier and the token counter."""
