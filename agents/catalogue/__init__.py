"""The catalogue of fault types: it clusters episodes into types, and optionally classifies them with LGAd."""
