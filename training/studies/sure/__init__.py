"""The SURE study, with its autoencoder and its ways of undersampling."""
