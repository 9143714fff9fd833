//! The handle to one modelled PCI function.

mod bus;
mod claim;
mod faults;
mod frames;
mod peer;
mod shared;
mod step;
mod sw_steering;

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use self::shared::{Shared, State};
use crate::device::Device;
use crate::fault::Faults;
use crate::options::Options;
use crate::pci::ConfigSpace;
use crate::port::Port;
use crate::profile::Profile;
use crate::queue_info::QueueInfo;
use crate::report::{Counters, Report, Violation};
use crate::vpd::Vpd;

pub use self::claim::Claim;

/// One PCI function of a modelled card. Clones are handles to the same function.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Shared>, usize);

impl Model {
    pub(crate) fn new(
        options: &Options,
        device: Box<dyn Device>,
        ports: Vec<(String, Port)>,
        vpd: Option<Vpd>,
        direct: Option<Model>,
        first: Option<Model>,
    ) -> Model {
        let (names, ports): (Vec<_>, _) = ports.into_iter().unzip();
        let state = State {
            config: ConfigSpace::new(device.identity(), options.pci_relaxed_ordering, vpd),
            device,
            ports,
            iommu: None,
            claim: Weak::new(),
            doorbells: Vec::new(),
            report: Report::new(names[0].clone()),
            faults: Faults::default(),
        };
        let shared = Arc::new(Shared {
            names,
            profile: options.profile,
            macs: [options.mac(), options.macs()[1]],
            vf: options.vf,
            state: Mutex::new(state),
            waiting: AtomicU32::new(0),
            handler: Mutex::new(None),
            direct: direct.map(|direct| direct.0),
            card: OnceLock::new(),
            first: first.map(|first| first.0),
            second: OnceLock::new(),
        });
        if let Some(first) = &shared.first {
            let vacant = first.second.set(Arc::downgrade(&shared)).is_ok();
            assert!(vacant, "{} already has a second function", first.names[0]);
        }
        if let Some(direct) = &shared.direct {
            direct.card.get_or_init(|| Arc::downgrade(&shared));
        }
        Model(shared, 0)
    }

    /// The card's Data-Direct function (15b3:2100), if it is a physical function of a ConnectX-8.
    ///
    /// It has its own configuration space, [address space](Model::attach) and reset, and no BAR.
    /// The keys, the counts of bytes and the violations of DMA through it are the card's.
    pub fn direct_function(&self) -> Option<Model> {
        self.0.direct.clone().map(|direct| Model(direct, 0))
    }

    /// A handle to the same function for its second port, if the card has two.
    ///
    /// Its name, address, wire, link faults and counts of frames are that port's.
    pub fn second_port(&self) -> Option<Model> {
        (self.0.names.len() > 1).then(|| Model(Arc::clone(&self.0), 1))
    }

    /// Which port this is a handle for: 0 or 1.
    pub fn port(&self) -> usize {
        self.1
    }

    /// The PCI function number: 1 for a [second function](Builder::second_function_of), or else 0.
    pub fn function(&self) -> u8 {
        self.0.first.is_some().into()
    }

    /// The name in messages.
    pub fn name(&self) -> String {
        self.0.names[self.1].clone()
    }

    /// The kind of card.
    pub fn profile(&self) -> Profile {
        self.0.profile
    }

    /// The MAC address that the port has after a reset.
    pub fn mac(&self) -> [u8; 6] {
        self.0.macs[self.1]
    }

    /// The receive queues of an mlx5 card, then its send queues, without those that are scattered
    /// in host memory. Whoever serves a queue in the place of the model must not step it meanwhile.
    pub fn queues(&self) -> Vec<QueueInfo> {
        self.0
            .run(self.0.lock(), |device, host, _, _| device.queues(host.dma))
    }

    /// The first 100 violations. [`Counters::violations`] counts all.
    pub fn violations(&self) -> Vec<Violation> {
        self.0.lock().report.violations.clone()
    }

    /// Commands, and uses of commands, that failed because the model does not implement them.
    pub fn unknown_commands(&self) -> Vec<String> {
        self.0.lock().report.unknown_commands.clone()
    }

    /// What a driver that has finished should have released: objects, pages and the function.
    pub fn leftovers(&self) -> Vec<String> {
        self.0.lock().device.leftovers()
    }

    /// Ends a test, once the driver has closed the card: checks that it left nothing to object to.
    ///
    /// # Panics
    ///
    /// On any violation, unknown command or leftover.
    #[track_caller]
    pub fn assert_clean(&self) {
        let mut problems = Vec::new();
        problems.extend(
            self.violations()
                .iter()
                .map(|text| format!("violation: {text}")),
        );
        problems.extend(
            self.unknown_commands()
                .iter()
                .map(|text| format!("not modelled: {text}")),
        );
        problems.extend(
            self.leftovers()
                .iter()
                .map(|text| format!("left over: {text}")),
        );
        assert!(
            problems.is_empty(),
            "{} ({}):\n  {}",
            self.0.names[self.1],
            self.0.profile,
            problems.join("\n  ")
        );
    }

    /// The totals since the model was built, with the frames of this handle's port.
    pub fn counters(&self) -> Counters {
        let mut state = self.0.lock();
        Counters {
            firmware_pages: state.device.firmware_pages(),
            icm_bytes: state.device.icm_bytes(),
            ..state.report.counters_for_port(self.1)
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("name", &self.0.names[self.1])
            .field("profile", &self.0.profile)
            .finish_non_exhaustive()
    }
}
