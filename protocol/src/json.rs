//! JSON, with the code for the busiest types compiled once, in this crate.
//!
//! A generic function is compiled anew in each crate that calls it, and a release build optimises
//! those crates less than this one. But rustc lets them reuse a dependency's copy of a function
//! that is `#[inline(never)]`.

use hexfleet_kernel::Event;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::api::EventList;
use crate::blobs::Parcel;
use crate::dispatch::{Poll, Report};
use crate::journal::Entry;
use crate::view::{RunPage, RunView};

#[inline(never)]
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json)
}

/// Serialises one of this workspace's own types, all of which have a JSON form.
#[inline(never)]
pub fn to_json<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    serde_json::to_vec(value).expect("every map key is a string")
}

/// Nothing calls this. It names the copies of [`from_json`] that this crate is to hold.
#[inline(never)]
pub fn compile_readers() {
    std::hint::black_box((
        from_json::<Entry> as fn(&[u8]) -> _,
        from_json::<Entry<IgnoredAny>> as fn(&[u8]) -> _,
        from_json::<Entry<Parcel<Vec<Event>>>> as fn(&[u8]) -> _,
        from_json::<Vec<Event>> as fn(&[u8]) -> _,
        from_json::<Vec<Entry>> as fn(&[u8]) -> _,
        from_json::<EventList> as fn(&[u8]) -> _,
        from_json::<Poll> as fn(&[u8]) -> _,
        from_json::<Report> as fn(&[u8]) -> _,
        from_json::<RunPage> as fn(&[u8]) -> _,
        from_json::<RunView> as fn(&[u8]) -> _,
    ));
}
