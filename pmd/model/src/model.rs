//! The handle to one modelled PCI function.

use std::fs::File;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Instant;
use std::{fmt, io, thread};

use crate::builder::Options;
use crate::device::{Device, Host, span};
use crate::fault::Faults;
use crate::iommu::{Direct, Dma};
use crate::pci::ConfigSpace;
use crate::port::{Arrival, Port};
use crate::report::Report;
use crate::vpd::Vpd;
use crate::{
    Builder, Counters, Fault, Iommu, KeyInfo, Profile, ProtectionError, QueueInfo, Violation, peer,
};

/// How often a runner yields to callers that wait for the lock before it takes its own turn.
const COURTESY: u32 = 64;

/// A doorbell word, on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
struct Word(AtomicU64);

struct Doorbell {
    bar: u8,
    offset: u64,
    word: Arc<Word>,
}

struct State {
    device: Box<dyn Device>,
    config: ConfigSpace,
    ports: Vec<Port>,
    iommu: Option<Iommu>,
    /// Never shrinks: drivers hold pointers to the words.
    doorbells: Vec<Doorbell>,
    report: Report,
    faults: Faults,
}

type InterruptHandler = Box<dyn Fn(u16) + Send>;

pub(crate) struct Shared {
    /// One for each port. The first is also the function's.
    names: Vec<String>,
    profile: Profile,
    macs: [[u8; 6]; 2],
    state: Mutex<State>,
    /// Callers that are blocked on `state`.
    waiting: AtomicU32,
    handler: Mutex<Option<InterruptHandler>>,
    /// A card's Data-Direct function. It is locked after the card, never before.
    direct: Option<Model>,
    /// A Data-Direct function's card.
    card: OnceLock<Weak<Shared>>,
}

/// One PCI function of a modelled card. Clones are handles to the same function.
#[derive(Clone)]
pub struct Model(Arc<Shared>, usize);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        if let Ok(state) = self.state.try_lock() {
            return state;
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        state
    }

    /// Judges the removal of `range` from `iommu`.
    pub fn unmapped(&self, iommu: &Iommu, range: &Range<u64>) {
        let card = self.card.get().and_then(Weak::upgrade);
        let mut state = self.lock();
        let attached = state.iommu.as_ref().is_some_and(|own| own.is(iommu));
        if !attached || !state.masters() {
            return;
        }
        let holder = match &card {
            Some(card) => {
                drop(state);
                state = card.lock();
                state
                    .device
                    .direct_holder(range)
                    .filter(|_| state.masters())
            }
            None => state.device.holder(range),
        };
        if let Some(holder) = holder {
            let Range { start, end } = range;
            state.report.violation(format_args!(
                "{start:#x}..{end:#x} was unmapped while held by {holder}"
            ));
        }
    }
}

impl State {
    /// Whether the function can do DMA.
    fn masters(&self) -> bool {
        self.config.bus_master() && !self.faults.all_ones
    }

    /// Whether an access reaches the function. One outside the BAR is a violation.
    fn decodes(&mut self, bar: u8, access: &Range<u64>) -> bool {
        let inside = access.end <= self.config.bar_size(bar);
        if !inside {
            self.report.violation(format_args!(
                "access at {:#x} is outside BAR {bar}",
                access.start
            ));
        }
        inside && !self.faults.all_ones
    }

    fn reset(&mut self) {
        self.device.reset();
        self.config.reset();
        for doorbell in &self.doorbells {
            doorbell.word.0.store(0, Ordering::Relaxed);
        }
        self.faults.dead_firmware = false;
        self.faults.hang_umr = false;
        self.report.counters.resets += 1;
    }
}

impl Model {
    /// Starts to describe a function: a physical one with an Ethernet port, unless told otherwise.
    pub fn builder(profile: Profile) -> Builder {
        Builder::new(profile)
    }

    pub(crate) fn new(
        options: &Options,
        device: Box<dyn Device>,
        ports: Vec<(String, Port)>,
        vpd: Option<Vpd>,
        direct: Option<Model>,
    ) -> Model {
        let (names, ports): (Vec<_>, _) = ports.into_iter().unzip();
        let state = State {
            config: ConfigSpace::new(device.identity(), options.pci_relaxed_ordering, vpd),
            device,
            ports,
            iommu: None,
            doorbells: Vec::new(),
            report: Report::new(names[0].clone()),
            faults: Faults::default(),
        };
        let shared = Arc::new(Shared {
            names,
            profile: options.profile,
            macs: options.macs(),
            state: Mutex::new(state),
            waiting: AtomicU32::new(0),
            handler: Mutex::new(None),
            direct,
            card: OnceLock::new(),
        });
        if let Some(direct) = &shared.direct {
            direct.0.card.get_or_init(|| Arc::downgrade(&shared));
        }
        Model(shared, 0)
    }

    /// The card's Data-Direct function (15b3:2100), if it is a physical function of a ConnectX-8.
    ///
    /// It has its own configuration space, [address space](Model::attach) and reset, and no BAR.
    /// The keys, the counts of bytes and the violations of DMA through it are the card's.
    pub fn direct_function(&self) -> Option<Model> {
        self.0.direct.clone()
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

    /// Runs the device with access to the host, then unlocks and raises its interrupts.
    fn run<R>(
        &self,
        mut guard: MutexGuard<'_, State>,
        work: impl FnOnce(&mut dyn Device, &mut Host, &mut [Port], &[Doorbell]) -> R,
    ) -> R {
        let state = &mut *guard;
        let bus_master = state.config.bus_master();
        let second = self.0.direct.as_ref().map(|direct| direct.0.lock());
        let mappings = state
            .iommu
            .as_ref()
            .filter(|_| bus_master)
            .map(Iommu::mappings);
        let second_iommu = second
            .as_ref()
            .filter(|second| second.masters())
            .and_then(|second| second.iommu.as_ref());
        // Both functions may be in one address space, whose lock must not be taken twice.
        let apart =
            second_iommu.filter(|iommu| !state.iommu.as_ref().is_some_and(|own| own.is(iommu)));
        let second_mappings = apart.map(Iommu::mappings);
        let direct = second_iommu
            .and(second_mappings.as_deref().or(mappings.as_deref()))
            .map(Direct::new);
        let mut host = Host {
            dma: mappings
                .as_deref()
                .map_or(Dma::NONE, |own| Dma(own, direct.as_ref())),
            bus_master,
            relaxed_ordering: state.config.relaxed_ordering(),
            report: &mut state.report,
            faults: &mut state.faults,
            interrupts: 0,
            reset: false,
        };
        let result = work(
            &mut *state.device,
            &mut host,
            &mut state.ports,
            &state.doorbells,
        );
        let interrupts = if bus_master { host.interrupts } else { 0 };
        let reset = host.reset;
        state.report.counters.interrupts += u64::from(interrupts.count_ones());
        if let Some(direct) = direct {
            state.report.counters.direct_read_bytes += direct.read.get();
            state.report.counters.direct_written_bytes += direct.written.get();
        }
        drop((mappings, second_mappings));
        drop(second);
        if reset {
            state.reset();
        }
        drop(guard);
        if interrupts != 0
            && let Some(raise) = &*self
                .0
                .handler
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        {
            (0..64)
                .filter(|vector| interrupts >> vector & 1 != 0)
                .for_each(raise);
        }
        result
    }

    /// Puts the function's DMA into `iommu`, in place of any earlier one.
    pub fn attach(&self, iommu: &Iommu) {
        iommu.enrol(Arc::downgrade(&self.0));
        self.0.lock().iommu = Some(iommu.clone());
    }

    /// Reads PCI configuration space.
    pub fn config_read(&self, offset: usize, data: &mut [u8]) {
        let mut state = self.0.lock();
        if state.faults.all_ones {
            data.fill(0xff);
        } else {
            state.config.read(offset, data);
        }
    }

    /// Writes PCI configuration space. DMA needs the bus-master bit of the command register.
    pub fn config_write(&self, offset: usize, data: &[u8]) {
        let mut state = self.0.lock();
        if !state.faults.all_ones && state.config.write(offset, data) {
            state.reset();
        }
    }

    /// The size of a BAR in bytes; zero if the function has no such BAR.
    pub fn bar_size(&self, bar: u8) -> u64 {
        self.0.lock().config.bar_size(bar)
    }

    /// How many MSI-X vectors the function has.
    pub fn vectors(&self) -> u16 {
        self.0.lock().config.vectors()
    }

    /// Reads registers. `data` gets the bytes in the order that they have on the bus.
    pub fn bar_read(&self, bar: u8, offset: u64, data: &mut [u8]) {
        let access = span(offset, data.len() as u64);
        let mut state = self.0.lock();
        if !state.decodes(bar, &access) {
            data.fill(0xff);
        } else if let Some(table) = state.config.msix_bytes(bar, access) {
            data.copy_from_slice(table);
        } else {
            data.fill(0);
            self.run(state, |device, host, _, _| {
                device.read(host, bar, offset, data)
            });
        }
    }

    /// Writes registers, doorbells included, as one access.
    pub fn bar_write(&self, bar: u8, offset: u64, data: &[u8]) {
        let access = span(offset, data.len() as u64);
        let mut state = self.0.lock();
        if !state.decodes(bar, &access) {
            return;
        }
        if let Some(table) = state.config.msix_bytes(bar, access) {
            table.copy_from_slice(data);
        } else {
            self.run(state, |device, host, _, _| {
                device.write(host, bar, offset, data)
            });
        }
    }

    /// The 8-byte word that stands for the send doorbell at this BAR offset, if one can lie there.
    ///
    /// The word is valid for as long as any clone of the model lives. [`step`](Model::step) swaps
    /// it with zero, so two send queues must not share one.
    pub fn doorbell(&self, bar: u8, offset: u64) -> Option<NonNull<u8>> {
        let mut state = self.0.lock();
        if offset >= state.config.bar_size(bar) || !state.device.is_doorbell(bar, offset) {
            return None;
        }
        let doorbells = &mut state.doorbells;
        let known = doorbells
            .iter()
            .position(|known| (known.bar, known.offset) == (bar, offset));
        let at = known.unwrap_or_else(|| {
            doorbells.push(Doorbell {
                bar,
                offset,
                word: Arc::default(),
            });
            doorbells.len() - 1
        });
        NonNull::new(doorbells[at].word.0.as_ptr().cast())
    }

    /// A BAR that is plain memory, such as Tavor's BAR 4. A driver may store into it directly.
    ///
    /// It is valid for as long as any clone of the model lives.
    pub fn bar_memory(&self, bar: u8) -> Option<NonNull<[u8]>> {
        self.0.lock().device.memory(bar)?.bytes()
    }

    /// The file behind [`bar_memory`](Model::bar_memory), for another process to map.
    ///
    /// # Errors
    ///
    /// If its descriptor cannot be duplicated.
    pub fn bar_file(&self, bar: u8) -> io::Result<Option<File>> {
        let state = self.0.lock();
        let memory = state.device.memory(bar);
        memory.map(|memory| memory.file().try_clone()).transpose()
    }

    /// The keys that the card holds now. On mlx5 that includes [free](KeyInfo::free) ones.
    pub fn keys(&self) -> Vec<KeyInfo> {
        self.0.lock().device.keys()
    }

    /// The receive queues of an mlx5 card, then its send queues, without those that are scattered
    /// in host memory. Whoever serves a queue in the place of the model must not step it meanwhile.
    pub fn queues(&self) -> Vec<QueueInfo> {
        self.run(self.0.lock(), |device, host, _, _| device.queues(host.dma))
    }

    /// Reads host memory through a key, as a remote peer's RDMA read would.
    ///
    /// # Errors
    ///
    /// If the key is stale, lacks the remote right or does not lead to all of the bytes. Then
    /// `data` is untouched. It is no violation.
    pub fn peer_read(
        &self,
        key: u32,
        address: u64,
        data: &mut [u8],
    ) -> Result<(), ProtectionError> {
        self.run(self.0.lock(), |device, host, _, _| {
            let request = (key, address, data.len());
            peer::access(device, host, request, false, |path, bus, piece| {
                host.dma.read_on(path, bus, &mut data[piece])
            })
        })
    }

    /// Writes host memory through a key, as a remote peer's RDMA write would.
    ///
    /// # Errors
    ///
    /// As for [`peer_read`](Model::peer_read). Then no byte is written.
    pub fn peer_write(&self, key: u32, address: u64, data: &[u8]) -> Result<(), ProtectionError> {
        self.run(self.0.lock(), |device, host, _, _| {
            let request = (key, address, data.len());
            peer::access(device, host, request, true, |path, bus, piece| {
                host.dma.write_on(path, bus, &data[piece])
            })
        })
    }

    /// A function-level reset: all objects and pages are forgotten and bus mastering is off.
    ///
    /// Violations and counters survive, and so do frames that wait on the wire.
    pub fn reset(&self) {
        self.0.lock().reset();
    }

    /// Calls `raise` with the vector of each MSI-X interrupt. Masking is left to the caller.
    ///
    /// `raise` runs on the thread that caused the interrupt. It must not step the model or write
    /// its registers.
    pub fn on_interrupt(&self, raise: impl Fn(u16) + Send + 'static) {
        *self
            .0
            .handler
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(Box::new(raise));
    }

    /// One bounded round of firmware, send queues and then the wire. True if anything happened.
    pub fn step(&self) -> bool {
        self.step_with(None)
    }

    /// A [step](Model::step) for which the wire and the completions' timestamps take `now` as the
    /// time. With it a test needs no sleep to see a delay, a stall or a rate limit.
    pub fn step_at(&self, now: Instant) -> bool {
        self.step_with(Some(now))
    }

    fn step_with(&self, at: Option<Instant>) -> bool {
        self.run(self.0.lock(), |device, host, ports, doorbells| {
            if host.faults.all_ones {
                return false;
            }
            ports.iter_mut().for_each(|port| port.begin_step(at));
            let mut busy = false;
            // Doorbells come first: they were rung before any command that now waits.
            for Doorbell { bar, offset, word } in doorbells {
                if word.0.load(Ordering::Relaxed) != 0 {
                    let value = word.0.swap(0, Ordering::Acquire);
                    device.write(host, *bar, *offset, &value.to_ne_bytes());
                    busy = true;
                }
            }
            device.step_ports(host, ports) || busy
        })
    }

    /// Steps until nothing happens.
    pub fn settle(&self) {
        while self.step() {}
    }

    /// Lets callers that wait for the lock go first. The lock alone is not fair.
    ///
    /// A thread that steps in a loop calls this before each step.
    pub fn give_way(&self) {
        for _ in 0..COURTESY {
            if self.0.waiting.load(Ordering::Relaxed) == 0 {
                break;
            }
            thread::yield_now();
        }
    }

    /// A frame arrives, ahead of the wire's. Like a capture's, it waits for the port and a buffer.
    pub fn inject(&self, frame: &[u8]) {
        self.0.lock().ports[self.1].inject(frame, Arrival::Waits);
    }

    /// Like [`inject`](Model::inject), but the frame does not wait: the step that takes it delivers
    /// it or counts a drop, as under overload.
    pub fn offer(&self, frame: &[u8]) {
        self.0.lock().ports[self.1].inject(frame, Arrival::Passes);
    }

    /// The frames that have left since the last call, if the model was built without a wire.
    pub fn take_sent(&self) -> Vec<Vec<u8>> {
        self.0.lock().ports[self.1].take_sent()
    }

    /// Whether the input was finite and every frame of it is dropped, or delivered and completed.
    pub fn input_exhausted(&self) -> bool {
        self.0.lock().ports[self.1].exhausted()
    }

    /// Flushes the wire.
    ///
    /// # Errors
    ///
    /// The first error that the wire has ever given.
    pub fn finish_wire(&self) -> io::Result<()> {
        self.0.lock().ports[self.1].finish()
    }

    /// Whether the wire has given an error. [`finish_wire`](Model::finish_wire) returns it.
    pub fn wire_failed(&self) -> bool {
        self.0.lock().ports[self.1].failed()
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

    /// Ends a test.
    ///
    /// # Panics
    ///
    /// On any violation, unknown command or leftover.
    #[track_caller]
    pub fn assert_clean(&self) {
        let mut findings = Vec::new();
        findings.extend(
            self.violations()
                .iter()
                .map(|text| format!("violation: {text}")),
        );
        findings.extend(
            self.unknown_commands()
                .iter()
                .map(|text| format!("not modelled: {text}")),
        );
        findings.extend(
            self.leftovers()
                .iter()
                .map(|text| format!("left over: {text}")),
        );
        assert!(
            findings.is_empty(),
            "{} ({}):\n  {}",
            self.0.names[self.1],
            self.0.profile,
            findings.join("\n  ")
        );
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        let mut state = self.0.lock();
        Counters {
            firmware_pages: state.device.firmware_pages(),
            icm_bytes: state.device.icm_bytes(),
            ..state.report.seen_from(self.1)
        }
    }

    /// Injects a fault.
    pub fn fault(&self, fault: Fault) {
        self.0.lock().faults.add(fault, self.1);
    }

    /// Withdraws every fault that lasts or has not struck yet.
    pub fn clear_faults(&self) {
        self.0.lock().faults = Faults::default();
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
