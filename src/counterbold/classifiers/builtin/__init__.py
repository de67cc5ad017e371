"""The models that counterbold trains itself."""
