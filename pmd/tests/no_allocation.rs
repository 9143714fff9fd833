//! The packet path never allocates, and a registration allocates no more for more pages.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size());
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn bursts_never_allocate() -> Result<(), Box<dyn std::error::Error>> {
    let plain = Profile::MLX5.into_iter().chain([Profile::Cx3]);
    for (profile, extras) in plain
        .map(|profile| (profile, false))
        .chain([(Profile::Cx7, true)])
    {
        let (model, domain) = (Model::builder(profile).build(), Domain::default());
        let device = domain.attach_model(&model)?;
        let mut config = PortConfig::default();
        (config.rx_ring, config.tx_ring, config.promiscuous) = (64, 64, true);
        config.timestamps = extras.then_some(ClockFormat::RealTime);
        let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
        let mut options = CardOptions::default();
        options.inline_max = if extras { 80 } else { 0 };
        let card = Card::open(device, &options)?;
        let Queues { mut rx, mut tx } = card.port(0)?.start(&config, &pool)?;
        let mut burst = Burst::new(32).unwrap();
        assert!(ALLOCATIONS.get() > 0);

        for round in 0..500 {
            (0..round % 50).for_each(|len| model.inject(&[2; 200][..60 + len]));
            model.settle();
            let before = ALLOCATIONS.get();
            rx[0].receive(&mut burst)?;
            burst.retain(|packet| packet.len() % 3 != 0);
            pool.fill(&mut burst, 64);
            burst.pop();
            tx[0].send(&mut burst)?;
            tx[0].flush()?;
            tx[0].departure();
            assert_eq!(ALLOCATIONS.get(), before);
        }
        assert!(rx[0].stats().packets > 5000 && tx[0].stats().packets > 5000);
    }
    Ok(())
}

#[test]
fn registering_needs_no_list_as_long_as_the_region() -> Result<(), Box<dyn std::error::Error>> {
    for profile in [Profile::Cx3, Profile::Tavor, Profile::Arbel] {
        let model = Model::builder(profile).build();
        let device = Domain::default().attach_model(&model)?;
        let card = Card::open(device, &CardOptions::default())?;
        let mut config = RegionConfig::from(Access::LOCAL_WRITE);
        config.page_size = Some(4096);
        for len in [1 << 20, 1 << 30] {
            let memory = Memory::new(card.domain(), len)?;
            // The first registration maps the table.
            let memory = card.register(memory, config.clone())?.deregister()?;
            let before = BYTES.get();
            let region = card.register(memory, config.clone())?;
            let scratch = BYTES.get() - before;
            assert_eq!(region.info().pages, len / 4096);
            assert!(scratch < 16 << 10, "{profile:?}, {len}: {scratch} bytes");
        }
    }
    Ok(())
}
