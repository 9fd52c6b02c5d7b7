"""A figure that needs no pyplot, so that plotting opens no window and changes no global state."""

import io

from matplotlib import figure


class Figure(figure.Figure):  # type: ignore[misc]
    def _repr_png_(self) -> bytes:
        """Notebooks show a plain figure only once pyplot has been imported."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=130)
        return image.getvalue()
