# shellcheck shell=bash disable=SC2034
# What both sides of the scenario agree on. Card N is on 10.0.N.0/24, as 2. The peer is 1.
KINDS=(cx4 cx5 cx6dx cx7 "cx6dx,vf=1")
PEER_MAC=02:00:00:00:00:01
# The peer's TCP ports: one sends the payload, the other answers with the checksum of what it got.
DOWNLOAD=5001
UPLOAD=5002
# Frames for each of pktgen's doorbells. It divides no ring, so bursts come to straddle the end.
BURST=27
