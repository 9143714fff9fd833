//! The command line, checked as a whole and turned into what a run needs.

use std::time::Duration;

use anyhow::Result;
use mlx_pmd::model::wire::CABLE_FRAMES;
use mlx_pmd::model::{Spec, WireSpec};
use mlx_pmd::{MacAddress, PoolConfig, PortConfig, RssFields};
use mlx_pmd_tools::cli::usage;
use mlx_pmd_tools::cores::CoreList;

use crate::args::{After, CommandLine, Topology};
use crate::mode::{GENERATED_HEADERS, Mode};

const ETHERNET_HEADER: usize = 14;
/// What `--max-pkt-len` counts besides the MTU: the header and the frame check sequence.
const FRAME_OVERHEAD: usize = ETHERNET_HEADER + 4;
/// What `--mbuf-size` counts besides the frame.
const DPDK_HEADROOM: usize = 128;

pub struct Config {
    pub mode: Mode,
    pub tx_first: bool,
    pub burst: usize,
    /// Length of the frames that `txonly` and `--tx-first` make.
    pub generated_len: usize,
    pub threads: usize,
    pub cores: Option<CoreList>,
    pub port: PortConfig,
    pub pool: PoolConfig,
    /// The ports in use, in rising order.
    pub routes: Vec<Route>,
    /// The ports whose captures end the run. Empty if nothing but the user ends it.
    pub finite_inputs: Vec<usize>,
    pub duration: Option<Duration>,
    pub stats_period: Option<Duration>,
}

/// Where the packets of one port go.
#[derive(Clone, Copy)]
pub struct Route {
    pub from: usize,
    pub to: usize,
    /// The station on the far side of port `to`.
    pub peer: MacAddress,
}

impl Config {
    /// `devices` has an entry for each port: its description, if it is modelled.
    pub fn new(line: &CommandLine, devices: &[Option<&Spec>]) -> Result<Self> {
        let args = &line.after;
        let used = used_ports(args.portmask, devices.len())?;
        let port = port_config(args)?;
        let config = Self {
            mode: args.forward_mode,
            tx_first: args.tx_first,
            burst: args.burst,
            generated_len: args.txpkts,
            threads: args.nb_cores,
            cores: line.before.cores.clone(),
            pool: pool_config(args, &port, used.len())?,
            port,
            routes: routes(args, &used, devices.len())?,
            finite_inputs: match args.forward_mode {
                Mode::Txonly => Vec::new(),
                _ => finite_inputs(&used, devices),
            },
            duration: line.duration,
            stats_period: args.stats_period,
        };
        config.check_limits()?;
        config.check_cables(&used, devices)?;
        Ok(config)
    }

    /// How many streams serve each port. Further receive queues share these, so that none is left
    /// unread.
    pub fn streams_per_port(&self) -> usize {
        match self.mode {
            Mode::Rxonly => self.port.rx_queues,
            Mode::Txonly => self.port.tx_queues,
            _ => self.port.rx_queues.min(self.port.tx_queues),
        }
    }

    fn check_limits(&self) -> Result<()> {
        let (len, longest) = (self.generated_len, self.port.mtu + ETHERNET_HEADER);
        if !(GENERATED_HEADERS..=longest).contains(&len) {
            return Err(usage(format!(
                "--txpkts={len} is not between {GENERATED_HEADERS} and {longest} bytes, \
                 the most that --max-pkt-len allows"
            )));
        }
        if let Some(cores) = &self.cores
            && cores.workers().len() < self.threads
        {
            return Err(usage(format!(
                "--nb-cores={} needs {} cores in -l, since the first one supervises",
                self.threads,
                self.threads + 1
            )));
        }
        Ok(())
    }

    /// Cables and plugs lose nothing, so refuse what would jam them for good.
    fn check_cables(&self, used: &[usize], devices: &[Option<&Spec>]) -> Result<()> {
        let models = || (0..devices.len()).filter_map(|port| Some((port, devices[port]?)));
        for (port, spec) in models() {
            if let WireSpec::Cable(index) = spec.wire
                && let Some((far_port, peer)) = models().find(|(_, peer)| peer.index == index)
                && used.contains(&port) != used.contains(&far_port)
            {
                return Err(usage(format!(
                    "--portmask leaves out one end of the cable between {} and {}",
                    spec.name(),
                    peer.name()
                )));
            }
            let looped = matches!(spec.wire, WireSpec::Default | WireSpec::Cable(_));
            let frames = self.streams_per_port() * self.burst;
            if self.tx_first && looped && used.contains(&port) && frames > CABLE_FRAMES {
                return Err(usage(format!(
                    "--tx-first would put {frames} frames on the wire of {}, which holds \
                     {CABLE_FRAMES}; lower --burst or --txq",
                    spec.name()
                )));
            }
        }
        Ok(())
    }
}

fn used_ports(mask: Option<u64>, ports: usize) -> Result<Vec<usize>> {
    let Some(mask) = mask else {
        return Ok((0..ports).collect());
    };
    require_port("--portmask", mask.ilog2() as usize, ports)?;
    Ok((0..64).filter(|port| mask >> port & 1 == 1).collect())
}

fn require_port(option: &str, port: usize, ports: usize) -> Result<()> {
    match port < ports {
        true => Ok(()),
        false => Err(usage(format!(
            "{option} names port {port}, but the last port is {}",
            ports - 1
        ))),
    }
}

fn port_config(args: &After) -> Result<PortConfig> {
    let mut config = PortConfig::default();
    config.promiscuous = true;
    config.rx_queues = args.rxq.unwrap_or(1);
    config.tx_queues = args.txq.unwrap_or(1);
    config.rx_ring = args.rxd.unwrap_or(config.rx_ring);
    config.tx_ring = args.txd.unwrap_or(config.tx_ring);
    config.rss.fields = match args.rss_udp {
        true => RssFields::ALL,
        false => RssFields::IP,
    };
    config.validate().map_err(usage)?;
    if let Some(len) = args.max_pkt_len {
        config.mtu = len.saturating_sub(FRAME_OVERHEAD);
        let checked = config.validate();
        checked.map_err(|error| usage(format!("--max-pkt-len={len}: {error}")))?;
    }
    Ok(config)
}

fn pool_config(args: &After, port: &PortConfig, ports: usize) -> Result<PoolConfig> {
    let mut config = PoolConfig::for_ports(port, ports);
    // That allows for a received burst on each queue, but not for a generated one.
    config.buffers += ports * port.tx_queues * args.burst;
    if let Some(buffers) = args.total_num_mbufs {
        // Send rings need not fill up, since an idle stream returns their buffers.
        let needed = config.buffers - ports * port.tx_queues * port.tx_ring;
        if buffers < needed {
            return Err(usage(format!(
                "--total-num-mbufs={buffers} is too few: these rings and bursts need {needed}"
            )));
        }
        config.buffers = buffers;
    }
    if let Some(size) = args.mbuf_size {
        let needed = port.mtu + FRAME_OVERHEAD + DPDK_HEADROOM;
        if size < needed {
            return Err(usage(format!(
                "--mbuf-size={size} is too small: an MTU of {} needs {needed}",
                port.mtu
            )));
        }
        config.buffer_size = size - DPDK_HEADROOM;
    }
    config.validate().map_err(usage)?;
    Ok(config)
}

fn routes(args: &After, used: &[usize], ports: usize) -> Result<Vec<Route>> {
    for &(port, _) in &args.eth_peer {
        require_port("--eth-peer", port, ports)?;
    }
    let route = |(position, &from): (usize, &usize)| {
        let to = match args.port_topology {
            Topology::Paired => *used.get(position ^ 1).unwrap_or(&from),
            Topology::Chained => used[(position + 1) % used.len()],
            Topology::Loop => from,
        };
        let given = args.eth_peer.iter().rfind(|(port, _)| *port == to);
        let peer = given.map_or(MacAddress([2, 0, 0, 0, 0, to as u8]), |(_, peer)| *peer);
        Route { from, to, peer }
    };
    Ok(used.iter().enumerate().map(route).collect())
}

fn finite_inputs(used: &[usize], devices: &[Option<&Spec>]) -> Vec<usize> {
    let mut finite = Vec::new();
    for &port in used {
        match devices[port].map(|spec| &spec.wire) {
            Some(WireSpec::Capture { repeat: true, .. }) => return Vec::new(),
            Some(WireSpec::Capture { input: Some(_), .. }) => finite.push(port),
            _ => {}
        }
    }
    finite
}
