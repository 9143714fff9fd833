//! Listing flow rules takes no more memory than their table, and stopping the port takes none.

use std::net::{Ipv4Addr, Ipv6Addr};

use mlx_pmd::model::Profile;
use mlx_pmd::*;
use mlx_pmd_testing::*;

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;

/// The `n`th of many rules with different source addresses.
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

/// Creates that many rules, and measures the heap while they are listed and while the port stops.
fn assert_listing_is_small(steering: &str, rules: u32, ipv6: bool) {
    heap::exclude_models();
    let options = options(&[("steering", steering)]);
    let mut rig = Rig::open(model(Profile::Cx7), &config(16), &options).unwrap();
    let before = heap::bytes_in_use();
    for n in 0..rules {
        rig.port.create_rule(&five_tuple(n, ipv6)).unwrap();
    }
    rig.port.sync_rules().unwrap();
    // Firmware takes steering memory from the host.
    let table = heap::bytes_in_use() - before + rig.model.counters().icm_bytes as isize;
    let listing =
        |port: &Port| heap::peak_growth(|| assert_eq!(port.rules().len(), rules as usize));
    let running = listing(&rig.port);
    assert!(running <= table, "{running} bytes for a table of {table}");
    let stopping = heap::peak_growth(|| rig.port.stop().unwrap());
    assert!(stopping < 64 << 10, "{stopping} bytes");
    assert_eq!(listing(&rig.port), running);
    rig.finish();
}

#[test]
fn listing_a_full_software_table_takes_no_more_memory_than_the_table() {
    assert_listing_is_small("software", 1 << 20, false);
}

#[test]
fn listing_ipv6_rules_takes_no_more_memory_than_their_table() {
    assert_listing_is_small("software", 100_000, true);
}

#[test]
fn listing_firmware_rules_takes_no_more_memory_than_their_table() {
    assert_listing_is_small("firmware", 10_000, false);
}
