"""Settings of the play and replay display."""

from epls.utility.config.settings import Count, Hashed, NonNegativeInt, Positive, Settings, Unhashed


class VisualizationSettings(Settings):
    """What play and replay display."""

    is_render: Unhashed[bool] = True
    """Open a window if a display is available. If false, play and replay only write a video."""
    is_render_dream: Unhashed[bool] = True
    """Show the imagined frames of the selected plan."""
    is_render_fitness: Unhashed[bool] = True
    """Plot the candidate plans' fitness by generation."""
    is_render_trajectory: Unhashed[bool] = True
    """Overlay the imagined trajectories on the game image."""
    is_best_elite_trajectory_only: Unhashed[bool] = False
    """Overlay only the selected plan's trajectory."""


class PlaySettings(Settings):
    """The episodes and optional outputs of play."""

    first_seed: Hashed[NonNegativeInt] = 0
    """The seed of the first episode. Later episodes use consecutive seeds."""
    episodes: Hashed[Count] = 1
    """Number of episodes to play before the window closes."""
    dream_temperature: Hashed[Positive] = 0.6
    """Sampling temperature of dream play, unless `simulated_environment.temperature` is set."""
    screenshot_every: Unhashed[Count | None] = None
    """Interval, in frames, between PNG screenshots of the view. `null` disables them."""
    is_save_importance: Unhashed[bool] = False
    """Save each decision's attention map, for an agent with attention."""
