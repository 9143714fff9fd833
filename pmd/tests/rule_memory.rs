//! Listing flow rules takes no more memory than their table, and stopping the port takes none.
#![allow(unsafe_code)]

#[allow(dead_code, reason = "shared with the other tests")]
#[path = "driver/rig.rs"]
mod rig;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::{Ipv4Addr, Ipv6Addr};

use mlx_pmd::model::{Profile, watch_work};
use mlx_pmd::*;
use rig::*;

thread_local! {
    static IN_MODEL: Cell<bool> = const { Cell::new(false) };
    static HEAP: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

/// Counts the driver's blocks as glibc stores them: with 8 bytes before each, in steps of 16.
fn count(layout: Layout, sign: isize) {
    if !IN_MODEL.get() {
        HEAP.set(HEAP.get() + sign * (layout.size() + 8).next_multiple_of(16) as isize);
        PEAK.set(PEAK.get().max(HEAP.get()));
    }
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout, 1);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(layout, -1);
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The most by which the heap grows during `work`.
fn peak_of(work: impl FnOnce()) -> isize {
    let before = HEAP.get();
    PEAK.set(before);
    work();
    PEAK.get() - before
}

fn five_tuple(n: u32, ipv6: bool) -> Rule {
    let client = n.wrapping_mul(0x9e37_79b9);
    let ip = match ipv6 {
        true => Item::new(Header::Ipv6)
            .is(Field::Source, Ipv6Addr::from_bits(client.into()))
            .is(Field::Destination, Ipv6Addr::LOCALHOST),
        false => Item::new(Header::Ipv4)
            .is(Field::Source, Ipv4Addr::from_bits(client))
            .is(Field::Destination, Ipv4Addr::LOCALHOST),
    };
    let udp = Item::new(Header::Udp).is(Field::Source, 1000);
    let actions = [Action::Mark(n), Action::Queue(0)];
    Rule::new([ip, udp.is(Field::Destination, 7)], actions)
}

fn check(steering: &str, rules: u32, ipv6: bool) {
    watch_work(|working| IN_MODEL.set(working));
    let options = options(&[("steering", steering)]);
    let mut rig = Rig::open(model(Profile::Cx7), &config(16), &options).unwrap();
    let before = HEAP.get();
    for n in 0..rules {
        rig.port.create_rule(&five_tuple(n, ipv6)).unwrap();
    }
    rig.port.sync_rules().unwrap();
    // Firmware takes steering memory from the host.
    let table = HEAP.get() - before + rig.model.counters().icm_bytes as isize;
    let listing = |port: &Port| peak_of(|| assert_eq!(port.rules().len(), rules as usize));
    let running = listing(&rig.port);
    assert!(running <= table, "{running} bytes for a table of {table}");
    let stopping = peak_of(|| rig.port.stop().unwrap());
    assert!(stopping < 64 << 10, "{stopping} bytes");
    assert_eq!(listing(&rig.port), running);
    rig.finish();
}

#[test]
fn listing_a_full_software_table_takes_no_more_memory_than_the_table() {
    check("software", 1 << 20, false);
}

#[test]
fn listing_ipv6_rules_takes_no_more_memory_than_their_table() {
    check("software", 100_000, true);
}

#[test]
fn listing_firmware_rules_takes_no_more_memory_than_their_table() {
    check("firmware", 10_000, false);
}
