"""Everything that can be saved and evaluated. There is no training code here."""
