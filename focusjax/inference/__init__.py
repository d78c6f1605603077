"""A trained run at work. The apps reach its model through the `Responder` alone."""
