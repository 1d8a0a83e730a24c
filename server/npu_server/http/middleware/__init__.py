"""Plain ASGI middleware. Starlette's BaseHTTPMiddleware would hide disconnects from the routes."""
