"""What differs between two models: `web` describes each, `pairing` matches them, `changes` tells the rest."""
