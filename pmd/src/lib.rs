//! A poll-mode driver for Mellanox/NVIDIA network cards.
