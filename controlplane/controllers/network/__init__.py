"""The addresses behind Services: EndpointSlices and Endpoints."""
