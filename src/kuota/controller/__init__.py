"""The live loop: watches in, scheduler in the middle, writes out."""
