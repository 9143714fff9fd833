# capture.pl make COUNT: writes a pcap file of distinct frames of 60 to 1,514 bytes.
# capture.pl list:       reads a little-endian pcap file and prints each frame in hexadecimal.
use strict;
use warnings;

my ($action, $count) = @ARGV;
if ($action eq 'make') {
    srand 1;
    print pack 'VvvVVVV', 0xa1b2c3d4, 2, 4, 0, 0, 65535, 1;
    for my $n (0 .. $count - 1) {
        my $length = 60 + $n * 7 % 1455;
        my $frame = pack 'H*N', '02000000000102000000000288b5', $n;
        $frame .= chr int rand 256 while length $frame < $length;
        print pack('VVVV', 0, $n, $length, $length), $frame;
    }
} else {
    read STDIN, my $header, 24;
    while (read STDIN, $header, 16) {
        read STDIN, my $frame, unpack('x8 V', $header);
        print unpack('H*', $frame), "\n";
    }
}
