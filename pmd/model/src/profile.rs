//! The cards that can be modelled.

use std::fmt;
use std::str::FromStr;

/// A kind of card. The capabilities of [`Cx3`](Profile::Cx3), [`Cx4`](Profile::Cx4) and
/// [`Cx6dx`](Profile::Cx6dx) follow recordings; those of the others are assumptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// ConnectX-4 Lx with firmware 14.12.1220.
    Cx4,
    /// ConnectX-5.
    Cx5,
    /// ConnectX-6 Dx.
    #[default]
    Cx6dx,
    /// ConnectX-7.
    Cx7,
    /// ConnectX-8, with a [second function](crate::Model::direct_function) for Data-Direct.
    Cx8,
    /// ConnectX-3.
    Cx3,
    /// InfiniHost (MT23108), whose tables are in the card's own memory.
    Tavor,
    /// InfiniHost III Ex (MT25208) without memory, whose tables are in host memory.
    Arbel,
}

impl Profile {
    /// The cards of the mlx5 family, oldest first.
    pub const MLX5: [Profile; 5] = [
        Profile::Cx4,
        Profile::Cx5,
        Profile::Cx6dx,
        Profile::Cx7,
        Profile::Cx8,
    ];

    /// Every card.
    pub const ALL: [Profile; 8] = [
        Profile::Cx3,
        Profile::Cx4,
        Profile::Cx5,
        Profile::Cx6dx,
        Profile::Cx7,
        Profile::Cx8,
        Profile::Tavor,
        Profile::Arbel,
    ];

    fn name(self) -> &'static str {
        match self {
            Profile::Cx4 => "cx4",
            Profile::Cx5 => "cx5",
            Profile::Cx6dx => "cx6dx",
            Profile::Cx7 => "cx7",
            Profile::Cx8 => "cx8",
            Profile::Cx3 => "cx3",
            Profile::Tavor => "tavor",
            Profile::Arbel => "arbel",
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The error for a name that is not that of a [`Profile`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown card {0:?}; choose one of {known}", known = Profile::ALL.map(Profile::name).join(", "))]
pub struct UnknownProfile(String);

impl FromStr for Profile {
    type Err = UnknownProfile;

    fn from_str(name: &str) -> Result<Profile, UnknownProfile> {
        let known = Profile::ALL
            .into_iter()
            .find(|profile| profile.name() == name);
        known.ok_or_else(|| UnknownProfile(name.to_owned()))
    }
}
