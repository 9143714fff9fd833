//! Device-managed flow steering (DMFS), in which firmware keeps the rules.
//!
//! A frame goes to the matching rules of the best priority. If none matches, a multicast frame goes
//! to the multicast default rules, if there are any. Otherwise it goes to the all-default rules.

use super::destination::Destination;
use crate::ether::frame::{Headers, TCP, UDP};
use crate::icm::command::{
    Command, CommandError, CommandResult, Status, ensure, not_modelled, reject_reserved_bits,
};
use crate::iommu::dma::Dma;
use crate::layout::{array, be16};
use crate::mlx4::eth_port::port_index;
use crate::mlx4::layout::{rule, specification};

const REGULAR: u32 = 0;
const ALL_DEFAULT: u32 = 1;
const MULTICAST_DEFAULT: u32 = 3;

/// The ids of the flow specifications that the model implements.
const SPEC_ETH: u32 = 0xe001;
const SPEC_IPV4: u32 = 0xe002;
const SPEC_TCP: u32 = 0xe004;
const SPEC_UDP: u32 = 0xe006;

/// A value and its mask.
#[derive(Clone, Copy)]
struct Masked<const N: usize>([u8; N], [u8; N]);

impl<const N: usize> Masked<N> {
    fn read(data: &[u8], value: usize, mask: usize) -> Self {
        Masked(array(data, value), array(data, mask))
    }

    #[inline]
    fn matches(&self, data: &[u8]) -> bool {
        (0..N).all(|at| (data[at] ^ self.0[at]) & self.1[at] == 0)
    }
}

/// One flow specification of a rule. In each pair, the destination comes before the source.
enum Spec {
    Ethernet {
        addresses: [Masked<6>; 2],
        ethertype: Option<u16>,
        vlan: Masked<2>,
    },
    Ipv4([Masked<4>; 2]),
    Ports(u8, [Masked<2>; 2]),
}

impl Spec {
    fn parse(data: &[u8]) -> CommandResult<Spec> {
        let ports = || [Masked::read(data, 10, 14), Masked::read(data, 18, 22)];
        Ok(match (specification::id.get(data), data.len()) {
            (SPEC_ETH, 48) => Spec::Ethernet {
                addresses: [Masked::read(data, 10, 18), Masked::read(data, 26, 34)],
                ethertype: (data[41] != 0).then(|| be16(data, 42)),
                vlan: Masked::read(data, 46, 44),
            },
            (SPEC_IPV4, 24) => Spec::Ipv4([Masked::read(data, 8, 12), Masked::read(data, 16, 20)]),
            (SPEC_TCP, 24) => Spec::Ports(TCP, ports()),
            (SPEC_UDP, 24) => Spec::Ports(UDP, ports()),
            (id, len) => {
                let text = format_args!("specification {id:#x} of {len} bytes");
                return Err(not_modelled(text));
            }
        })
    }

    #[inline]
    fn matches(&self, frame: &[u8], headers: &Headers) -> bool {
        match self {
            Spec::Ethernet {
                addresses: [to, from],
                ethertype,
                vlan,
            } => {
                let tag = headers.vlan.map_or(0, |(_, tag)| tag);
                to.matches(frame)
                    && from.matches(&frame[6..])
                    && ethertype.is_none_or(|wanted| wanted == headers.ethertype)
                    && vlan.matches(&tag.to_be_bytes())
            }
            Spec::Ipv4([to, from]) => headers.ip.is_some_and(|ip| {
                let addresses = &frame[ip.addresses()];
                !ip.v6 && from.matches(addresses) && to.matches(&addresses[4..])
            }),
            Spec::Ports(protocol, [to, from]) => headers.ip.is_some_and(|ip| {
                ip.has_ports
                    && ip.protocol == *protocol
                    && from.matches(&frame[ip.payload..])
                    && to.matches(&frame[ip.payload + 2..])
            }),
        }
    }
}

pub struct Rule {
    id: u64,
    port: usize,
    kind: u32,
    /// Rules with a lower rank are tried first.
    rank: u32,
    specs: Vec<Spec>,
    destination: Destination,
}

impl Rule {
    pub fn is_all_default(&self) -> bool {
        self.kind == ALL_DEFAULT
    }

    /// Whether the rule matches exactly this destination MAC address.
    pub fn matches_dmac(&self, address: [u8; 6]) -> bool {
        self.specs.iter().any(|spec| {
            matches!(spec, Spec::Ethernet { addresses: [Masked(value, mask), _], .. }
                if *value == address && *mask == [0xff; 6])
        })
    }
}

pub struct Rules {
    capacity: usize,
    /// Sorted by rank.
    rules: Vec<Rule>,
    last_id: u64,
}

impl Rules {
    pub fn new(capacity: u32) -> Rules {
        Rules {
            capacity: capacity as usize,
            rules: Vec::new(),
            last_id: 0,
        }
    }

    /// Executes QP_FLOW_STEERING_ATTACH. `require` checks the rule's QPN. That QP may be in the
    /// reset state, which is how Linux drops frames.
    pub fn attach(
        &mut self,
        dma: Dma,
        command: &Command,
        require: impl Fn(u32) -> CommandResult,
    ) -> CommandResult<u64> {
        let input = command.input(dma, command.in_mod as usize * 4)?;
        ensure!(
            input.len() >= rule::SIZE,
            BadParameter,
            "{} words are no rule",
            command.in_mod
        );
        reject_reserved_bits(&rule::LAYOUT, &input)?;
        let (mut rest, mut specs) = (&input[rule::SIZE..], Vec::new());
        while !rest.is_empty() {
            let len = specification::words.get(rest) as usize * 4;
            ensure!(
                (specification::SIZE..=rest.len()).contains(&len),
                BadParameter,
                "a specification of {len} bytes does not fit the rule"
            );
            specs.push(Spec::parse(&rest[..len])?);
            rest = &rest[len..];
        }
        let kind = rule::kind.get(&input);
        let rank = match kind {
            REGULAR => rule::priority.get(&input),
            MULTICAST_DEFAULT => u32::MAX - 1,
            ALL_DEFAULT => u32::MAX,
            other => return Err(not_modelled(format_args!("rules of type {other}"))),
        };
        ensure!(
            specs.is_empty() == (kind != REGULAR),
            BadParameter,
            "a regular rule needs a specification, and a default rule takes none"
        );
        let port = port_index(rule::port.get(&input))?;
        let destination = Destination {
            qpn: rule::qpn.get(&input),
            blocks_loopback: !rule::allows_loopback.is_set(&input),
            hash: 0,
        };
        require(destination.qpn)?;
        if self.rules.len() == self.capacity {
            return Err(CommandError::Refused(Status::LimitExceeded));
        }
        // Rule ids use both 32-bit halves, to catch a driver that truncates them.
        self.last_id += 1 << 32 | 1;
        let rule = Rule {
            id: self.last_id,
            port,
            kind,
            rank,
            specs,
            destination,
        };
        let at = self.rules.partition_point(|other| other.rank <= rank);
        self.rules.insert(at, rule);
        Ok(self.last_id)
    }

    /// Executes QP_FLOW_STEERING_DETACH.
    pub fn detach(&mut self, id: u64) -> CommandResult {
        let before = self.rules.len();
        self.rules.retain(|rule| rule.id != id);
        ensure!(
            self.rules.len() < before,
            BadResource,
            "there is no rule {id:#x}"
        );
        Ok(())
    }

    #[inline]
    pub fn of_port(&self, port: usize) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.port == port)
    }

    #[inline]
    pub fn find(
        &self,
        port: usize,
        frame: &[u8],
        headers: &Headers,
        destinations: &mut Vec<Destination>,
    ) {
        let mut best = None;
        for rule in self.of_port(port) {
            if best.is_some_and(|rank| rank != rule.rank) {
                break;
            }
            if (rule.kind != MULTICAST_DEFAULT || frame[0] & 1 != 0)
                && rule.specs.iter().all(|spec| spec.matches(frame, headers))
                && destinations
                    .iter()
                    .all(|known| known.qpn != rule.destination.qpn)
            {
                best = Some(rule.rank);
                destinations.push(rule.destination);
            }
        }
    }

    pub fn leftovers(&self) -> Vec<String> {
        let name = |rule: &Rule| format!("steering rule {:#x}", rule.id);
        self.rules.iter().map(name).collect()
    }
}
