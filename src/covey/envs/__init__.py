"""The environment interface, the compiled task families and the adapters."""
