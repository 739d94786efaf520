"""The graph viewer: the scene, its overlays, the page and its server."""
