from roost.intent.kubernetes.as_yaml import yaml_of

__all__ = ["yaml_of"]
