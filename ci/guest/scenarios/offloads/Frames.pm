# Builds frames from words such as `tcp to=10.0.0.2:80 vlan=5 bad=l4`, and opens raw sockets.
package Frames;
use strict;
use warnings;
use Socket qw(AF_INET AF_INET6 SOCK_RAW inet_pton);

my %PROTOCOLS = (tcp => 6, udp => 17, other => 253);

sub words {
    return map { /=/ ? split(/=/, $_, 2) : (protocol => $_) } split ' ', shift;
}

sub attribute {
    my ($link, $name) = @_;
    open my $file, '<', "/sys/class/net/$link/$name" or die "$link: $!\n";
    return <$file> =~ s/\n//r;
}

# A packet socket on a link, which receives the given Ethernet type: 3 is all, 0 none.
sub raw_socket {
    my ($link, $type) = @_;
    socket my $socket, 17, SOCK_RAW, 0 or die "socket: $!\n";
    bind $socket, pack('S n i x12', 17, $type, attribute($link, 'ifindex')) or die "bind: $!\n";
    return $socket;
}

sub sum {
    my $sum = unpack '%32n*', shift() . "\0";
    $sum = ($sum & 0xffff) + ($sum >> 16) while $sum >> 16;
    return $sum;
}

sub endpoint {
    my ($address, $port) = shift =~ /^\[?(.*?)\]?:(\d+)$/ or die "not ADDRESS:PORT\n";
    return inet_pton($address =~ /:/ ? AF_INET6 : AF_INET, $address), $port;
}

sub ipv4 {
    my ($addresses, $protocol, $payload, $damage) = @_;
    my $header = pack('C C n n n C C n', 0x45, 0, 20 + length $payload, 0xfffe, 0x4000, 64, $protocol, 0)
        . $addresses;
    substr $header, 10, 2, pack 'n', sum($header) ^ 0xffff ^ $damage;
    return $header . $payload;
}

# A frame for the address `mac` with `data` bytes after its headers, then the length of those and
# the offset of the TCP or UDP header. `unfinished` leaves only the pseudo-header's sum in that.
sub build {
    my %frame = (from => '10.0.0.1:1000', to => '10.0.0.2:2000', source => '02:00:00:00:00:01', bad => '', @_);
    my ($source, $source_port) = endpoint($frame{from});
    my ($target, $target_port) = endpoint($frame{to});
    my $protocol = $PROTOCOLS{$frame{protocol}} // die "no protocol $frame{protocol}\n";
    my $tcp = $protocol == 6;
    # The sequence number soon wraps, and FIN and PSH belong in a large send's last segment.
    my $header = $tcp
        ? pack('n n N N n n x4', $source_port, $target_port, 0xffff_f800, 1, 0x5019, 512)
        : pack('n n n x2', $source_port, $target_port, 8 + $frame{data});
    my $segment = $header . substr pack('C*', 1 .. 251) x (1 + $frame{data} / 251), 0, $frame{data};
    my $pseudo = $source . $target . pack 'n n', $protocol, length $segment;
    my $checksum = $frame{unfinished} ? sum($pseudo) : sum($pseudo . $segment) ^ 0xffff;
    substr $segment, $tcp ? 16 : 6, 2, pack 'n', $checksum ^ ($frame{bad} eq 'l4' ? 0x10 : 0);

    my ($type, $packet) = length $source == 4
        ? (0x0800, ipv4($source . $target, $protocol, $segment, $frame{bad} eq 'ip' ? 0x10 : 0))
        : (0x86dd, pack('N n C C', 6 << 28, length $segment, $protocol, 64) . $source . $target . $segment);
    ($type, $packet) = (0x0800, ipv4(pack('C8', 10, 1, 1, 1, 10, 1, 1, 2), 47, pack('n n', 0, $type) . $packet, 0))
        if $frame{gre};
    my $bytes = pack('H*', "$frame{mac}$frame{source}" =~ s/://gr)
        . (defined $frame{vlan} ? pack('n n', 0x8100, $frame{vlan}) : '') . pack('n', $type) . $packet;
    return $bytes, length($bytes) - $frame{data}, length($bytes) - length $segment;
}

1;
