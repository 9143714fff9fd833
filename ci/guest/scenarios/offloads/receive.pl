# receive.pl LINK PEER: sends a frame from PEER for each line of `FRAME => OUTCOME`, and compares
# the outcome with what LINK's driver hands to the stack, as the kernel's tracepoint shows it.
#
# An outcome is `dropped`, or some of queue=, hash=, checksum= and stripped=. `hash=same` asks for
# the hash of the line before.
use strict;
use warnings;
use Frames;

my ($link, $peer) = @ARGV;
my $TRACING = '/sys/kernel/tracing';
# A frame is known by its length, which the stack's own chatter does not reach.
my ($SHORTEST, $SPACING) = (300, 8);

# The card takes frames in order, so it has dealt with all once the last has arrived.
my @cases = map { [split /\s*=>\s*/] } grep(/=>/, map { s/\n//r } <STDIN>), 'other => stripped=none';
open my $emptied, '>', "$TRACING/trace" or die "trace: $!\n";
open my $trace, '<', "$TRACING/trace_pipe" or die "trace_pipe: $!\n";
my $socket = Frames::raw_socket($peer, 0);
my $mac = Frames::attribute($link, 'address');
for my $n (0 .. $#cases) {
    my %frame = (mac => $mac, Frames::words($cases[$n][0]));
    my (undef, $headers) = Frames::build(%frame, data => 0);
    my ($bytes) = Frames::build(%frame, data => $SHORTEST + $n * $SPACING - $headers);
    send $socket, $bytes, 0 or die "send: $!\n";
}

my @seen;
sub awaited { grep { !$seen[$_] && $cases[$_][1] ne 'dropped' } 0 .. $#cases }
local $SIG{ALRM} = sub { die map { "never arrived: $cases[$_][0]\n" } awaited() };
alarm 60;
while (awaited()) {
    my %event = <$trace> =~ /(\w+)=(\S+)/g;
    # The length lacks the Ethernet header, and a tag that was stripped.
    next if $event{dev} ne $link || $event{len} + 18 < $SHORTEST;
    my $n = int(($event{len} + 18 - $SHORTEST) / $SPACING);
    die "arrived twice: $cases[$n][0]\n" if $seen[$n];
    $seen[$n] = {
        queue => $event{queue_mapping} - 1,
        hash => $event{hash},
        checksum => (qw(unverified good summed))[$event{ip_summed}],
        stripped => $event{vlan_tagged} ? hex $event{vlan_tci} : 'none',
    };
}

my $failures = 0;
for my $n (grep { $seen[$_] } 0 .. $#cases) {
    my ($frame, $outcome) = @{$cases[$n]};
    $outcome =~ s/hash=same/hash=$seen[$n - 1]{hash}/;
    my %actual = map { ("$_=$seen[$n]{$_}" => 1) } keys %{$seen[$n]};
    next unless grep { !$actual{$_} } split ' ', $outcome;
    warn "$frame: expected $outcome, not @{[sort keys %actual]}\n";
    $failures++;
}
exit($failures != 0);
