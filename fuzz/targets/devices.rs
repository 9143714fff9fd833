//! Fuzzes the parser of the device options. Each line of the input is the value of an `-a` if it
//! starts with a digit, and otherwise of a `--vdev`. No device or file is opened.
#![no_main]

use clap::Parser;
use mlx_pmd_tools::cli::Usage;
use mlx_pmd_tools::devices::DeviceArgs;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    devices: DeviceArgs,
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    // There is always at least one device option, so the host is never searched for cards.
    let options = text.split('\n').map(|value| {
        let real = value.starts_with(|c: char| c.is_ascii_digit());
        format!("--{}={value}", if real { "allow" } else { "vdev" })
    });
    let line = Line::try_parse_from(["tool".to_owned()].into_iter().chain(options));
    match line.expect("both options take any text").devices.select() {
        Ok(selection) => {
            let models = selection.specs().into_iter().flatten().count();
            assert!(models <= text.split('\n').count());
        }
        Err(error) => assert!(error.is::<Usage>(), "{error}"),
    }
});
