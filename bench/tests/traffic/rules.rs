//! Tests `mlx-bench rules` on cards with and without software steering.

use crate::support::*;

#[test]
fn software_steering_is_shown_beside_firmware_steering() {
    for version in ["", "--ipv6"] {
        let run = Scratch::new().json(&format!("rules --vdev model0 --rules 3000 {version}"));
        let number = |row: usize, name: &str| run["results"][row][name].as_f64().unwrap();
        assert_eq!(run["results"][0]["steering"], "software");
        assert_eq!((number(0, "rules"), number(1, "rules")), (3000.0, 3000.0));
        assert!(number(0, "firmware_commands") < 20.0 && number(1, "firmware_commands") > 3000.0);
        let icm = number(0, "steering_memory_bytes");
        assert_eq!(icm, f64::from(1 << 20));
        assert!((64.0..=512.0).contains(&(number(0, "host_bytes_per_rule") - icm / 3000.0)));
    }
}

#[test]
fn a_card_without_software_steering_skips_it_unless_it_was_asked_for() {
    let scratch = Scratch::new();
    let run = scratch.json("rules --vdev model0,card=cx5 --rules 10");
    assert_eq!(run["results"][0]["steering"], "firmware");
    let asked = "rules --vdev model0,card=cx5,steering=software";
    scratch.fails(asked, 1, "steering=firmware");
    scratch.fails("rules --vdev model0,card=cx3", 1, "no flow rules");
    scratch.fails("rules --vdev model0 --rules 1048577", 2, "1048576");
}
