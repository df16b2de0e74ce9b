"""The variational autoencoder of observations, whose image branch is the ConvVAE, and its loss."""
