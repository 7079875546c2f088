from roost.intent.conversion.files import convert

__all__ = ["convert"]
