"""The functions and classes that `fedbandit` exports for analysis. The commands call them too."""
