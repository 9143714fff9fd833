# send.pl LINK PEER: for each line of standard input, hands LINK a frame whose checksum is still to
# be filled in, and which is to be cut into segments if it has mss=. Prints what PEER receives: a
# line for each frame, with its tag and its bytes.
use strict;
use warnings;
use Frames;

my ($link, $peer) = @ARGV;
my ($SOL_PACKET, $AUXDATA, $VNET_HDR, $RECVMSG) = (263, 8, 15, 47);

my $catcher = Frames::raw_socket($peer, 3);
setsockopt $catcher, $SOL_PACKET, $AUXDATA, 1 or die "PACKET_AUXDATA: $!\n";
my $socket = Frames::raw_socket($link, 0);
setsockopt $socket, $SOL_PACKET, $VNET_HDR, 1 or die "PACKET_VNET_HDR: $!\n";

# The kernel takes the tag out of a frame, and puts it at the end of the auxiliary data.
sub catch_frame {
    my ($bytes, $control) = ("\0" x 2048, "\0" x 40);
    my $vector = pack 'P Q', $bytes, length $bytes;
    my $message = pack 'x16 P Q P Q x8', $vector, 1, $control, length $control;
    my $len = syscall $RECVMSG, fileno $catcher, $message, 0;
    die "recvmsg: $!\n" if $len < 0;
    return substr($bytes, 0, $len), unpack 'x32 S S', $control;
}

alarm 60;
my $mac = Frames::attribute($peer, 'address');
while (<STDIN>) {
    my %frame = (mac => $mac, unfinished => 1, mss => 0, Frames::words($_));
    my ($bytes, $headers, $start) = Frames::build(%frame);
    my $tcp = $frame{protocol} eq 'tcp';
    # A virtio_net_hdr: TCP over IPv4 or IPv6, or UDP.
    my $kind = !$frame{mss} ? 0 : !$tcp ? 5 : $start < 54 ? 1 : 4;
    send $socket, pack('C C S4', 1, $kind, $headers, $frame{mss}, $start, $tcp ? 16 : 6) . $bytes, 0
        or die "send: $!\n";
    for (my $left = $frame{data}; $left > 0;) {
        my ($caught, $tag, $type) = catch_frame();
        next if substr($caught, 0, 12) ne substr $bytes, 0, 12;
        printf "%04x:%d %s\n", $type, $tag, unpack 'H*', $caught;
        $left -= length($caught) - $headers;
    }
}
