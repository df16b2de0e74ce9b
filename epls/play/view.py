"""Composes the game image and the agent's diagnostics on one canvas."""

from dataclasses import dataclass, field

import numpy as np
import pygame

from epls.play.plan_visualization import PlanVisualization
from epls.play.settings import VisualizationSettings
from epls.utility.media.images import render_heat_maps
from epls.utility.numerics.statistics import format_scores

CANVAS_SIZE = (960, 600)
_GAME_RECT = pygame.Rect(16, 36, 600, 400)
_INPUT_RECT, _RECONSTRUCTION_RECT = pygame.Rect(632, 36, 150, 150), pygame.Rect(794, 36, 150, 150)
_CHART_RECT = pygame.Rect(632, 220, 312, 216)
_STRIP_RECT, _STRIP_FRAME_COUNT = pygame.Rect(16, 466, 928, 102), 8
_BACKGROUND_COLOR, _PANEL_COLOR = (24, 26, 31), (38, 41, 49)
_TEXT_COLOR, _SECONDARY_TEXT_COLOR = (230, 232, 236), (140, 146, 158)
_SELECTED_COLOR, _CANDIDATE_COLOR = (255, 214, 10), (90, 170, 255)
_MIN_SMOOTH_SCALE_SIZE = 64  # pixels; smaller images are grids, scaled by nearest neighbour


def _fit_image_rect(image: np.ndarray, rect: pygame.Rect) -> pygame.Rect:
    """Return the largest rectangle with the aspect ratio of `image`, centred in `rect`."""
    return pygame.Rect((0, 0), image.shape[1::-1]).fit(rect)


@dataclass
class View:
    """A canvas of panels: the game, agent input, reconstruction, a chart and imagined frames."""

    settings: VisualizationSettings
    help_text: str
    canvas: pygame.Surface = field(default_factory=lambda: pygame.Surface(CANVAS_SIZE))
    paths: np.ndarray | None = None

    def begin_episode(self) -> None:
        pygame.font.init()  # the previous episode's `env.close` may have called `pygame.quit`
        self.font = pygame.font.Font(None, 21)
        self.canvas.fill(_BACKGROUND_COLOR)

    def draw_decision_panels(
        self, frame: np.ndarray, visualization: PlanVisualization | None
    ) -> None:
        """Clear the canvas, and draw the panels that change once per decision."""
        self.canvas.fill(_BACKGROUND_COLOR)
        self._draw_text(self.help_text, (16, 578), _SECONDARY_TEXT_COLOR)
        self._draw_image(frame, _fit_image_rect(frame, _INPUT_RECT))
        self._draw_text("Agent's input", (_INPUT_RECT.left, _INPUT_RECT.top - 20))
        self.paths = None
        if visualization is None:
            return
        reconstruction = visualization.reconstruction
        self._draw_image(reconstruction, _fit_image_rect(reconstruction, _RECONSTRUCTION_RECT))
        self._draw_text("Reconstruction", (_RECONSTRUCTION_RECT.left, _INPUT_RECT.top - 20))
        if self.settings.is_render_trajectory:
            self.paths = visualization.paths
        if self.settings.is_render_fitness and visualization.fitness:
            self._draw_fitness_chart(visualization.fitness)
        if self.settings.is_render_dream and len(visualization.imagined_frames):
            self._draw_imagined_frames(visualization.imagined_frames)

    def draw_importance(self, importance: np.ndarray) -> None:
        """Draw an attention map (rows, columns) as a heat map in the chart panel."""
        image = render_heat_maps(importance)
        self._draw_text("Attention by position", (_CHART_RECT.left, _CHART_RECT.top - 20))
        self._draw_image(image, _fit_image_rect(image, _CHART_RECT))

    def draw_game(self, image: np.ndarray, status: str) -> None:
        """Draw the game `image`, the `status` line and any imagined trajectories."""
        self.canvas.fill(_BACKGROUND_COLOR, (0, 0, _GAME_RECT.right, _GAME_RECT.top))
        self._draw_image(image, _fit_image_rect(image, _GAME_RECT))
        self._draw_text(status, (_GAME_RECT.left, _GAME_RECT.top - 20))
        if self.paths is not None:
            selected_path, *candidate_paths = (
                self.paths * _GAME_RECT.size + _GAME_RECT.topleft
            ).tolist()
            self.canvas.set_clip(_GAME_RECT)
            if not self.settings.is_best_elite_trajectory_only:
                for path in candidate_paths:
                    pygame.draw.aalines(self.canvas, _CANDIDATE_COLOR, False, path)
            pygame.draw.lines(self.canvas, _SELECTED_COLOR, False, selected_path, 3)
            self.canvas.set_clip(None)

    def get_pixels(self) -> np.ndarray:
        """Return the canvas as (height, width, 3) uint8."""
        buffer = pygame.image.tobytes(self.canvas, "RGB")
        return np.frombuffer(buffer, np.uint8).reshape(CANVAS_SIZE[1], CANVAS_SIZE[0], 3)

    def _draw_imagined_frames(self, imagined_frames: np.ndarray) -> None:
        self._draw_text(
            "Imagined along the chosen plan, in decisions ahead", (16, _STRIP_RECT.top - 20)
        )
        steps = np.unique(
            np.linspace(0, len(imagined_frames) - 1, _STRIP_FRAME_COUNT).round().astype(int)
        )
        x_stride = (_STRIP_RECT.width - _STRIP_RECT.height) / (_STRIP_FRAME_COUNT - 1)
        for index, step in enumerate(steps):
            rect = pygame.Rect(
                _STRIP_RECT.left + index * x_stride,
                _STRIP_RECT.top,
                _STRIP_RECT.height,
                _STRIP_RECT.height,
            )
            self._draw_image(imagined_frames[step], _fit_image_rect(imagined_frames[step], rect))
            self.canvas.fill(_BACKGROUND_COLOR, (*rect.topleft, 30, 18))
            self._draw_text(f"+{step + 1}", (rect.left + 2, rect.top + 2))

    def _draw_fitness_chart(self, fitness: list[np.ndarray]) -> None:
        """Plot up to 64 fitness values per generation, and the running maximum."""
        self._draw_text(
            "Plans' fitness by generation, and the best", (_CHART_RECT.left, _CHART_RECT.top - 20)
        )
        self.canvas.fill(_PANEL_COLOR, _CHART_RECT)
        plot_rect = pygame.Rect(
            _CHART_RECT.left + 52,
            _CHART_RECT.top + 14,
            _CHART_RECT.width - 66,
            _CHART_RECT.height - 42,
        )
        all_fitness = np.concatenate(fitness)
        # The axis starts at the 10th percentile, to exclude outliers such as crashes.
        low, high = float(np.quantile(all_fitness, 0.1)), float(all_fitness.max())
        x_coordinates = np.linspace(plot_rect.left, plot_rect.right, len(fitness)).tolist()

        def to_y_coordinates(values: np.ndarray) -> list[float]:
            fractions = ((values - low) / (high - low or 1.0)).clip(0)
            return (plot_rect.bottom - plot_rect.height * fractions).tolist()

        for x, values in zip(x_coordinates, fitness, strict=True):
            for y in to_y_coordinates(values[:64]):
                self.canvas.fill(_CANDIDATE_COLOR, (x - 2, y - 1, 5, 2))
        best_y_coordinates = to_y_coordinates(
            np.maximum.accumulate([values.max() for values in fitness])
        )
        best_points = list(zip(x_coordinates, best_y_coordinates, strict=True))
        pygame.draw.lines(self.canvas, _SELECTED_COLOR, False, [best_points[0], *best_points], 2)
        low_text, high_text = format_scores([low, high])
        self._draw_text(high_text, (_CHART_RECT.left + 6, plot_rect.top - 6), _SECONDARY_TEXT_COLOR)
        self._draw_text(
            low_text, (_CHART_RECT.left + 6, plot_rect.bottom - 6), _SECONDARY_TEXT_COLOR
        )
        for generation in {0, len(fitness) - 1}:
            self._draw_text(
                str(generation),
                (x_coordinates[generation] - 4, plot_rect.bottom + 10),
                _SECONDARY_TEXT_COLOR,
            )

    def _draw_image(self, image: np.ndarray, rect: pygame.Rect) -> None:
        surface = pygame.surfarray.make_surface(image.swapaxes(0, 1))
        if surface.get_size() != rect.size:
            is_grid = max(image.shape) < _MIN_SMOOTH_SCALE_SIZE
            scale = pygame.transform.scale if is_grid else pygame.transform.smoothscale
            surface = scale(surface, rect.size)
        self.canvas.blit(surface, rect)

    def _draw_text(
        self, text: str, position: tuple[float, float], color: tuple[int, ...] = _TEXT_COLOR
    ) -> None:
        self.canvas.blit(self.font.render(text, True, color), position)
