"""The world model (ConvVAE and MDRNN): serialisation, inference and imagined rollouts."""
