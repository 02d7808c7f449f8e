from tests.rota import rota  # noqa: F401
