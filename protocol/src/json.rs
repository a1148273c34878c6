//! JSON, with the code for the busiest types compiled once, in this crate.
//!
//! A generic function is compiled anew in each crate that calls it, and a release build optimises
//! those crates less than this one. But rustc lets them reuse a dependency's copy of a function
//! that is `#[inline(never)]`.

use hexfleet_kernel::Event;
use hexfleet_kernel::attempt::Intent;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use crate::api::EventList;
use crate::blobs::Parcel;
use crate::dispatch::{Orders, Poll, Report};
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

/// [`to_json`], for a value that goes into another as it is.
#[inline(never)]
pub fn to_raw_json<T: Serialize>(value: &T) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("every map key is a string")
}

/// Nothing calls this. It names the copies that this crate is to hold.
#[inline(never)]
pub fn compile_here() {
    fn keep<A: ?Sized, R>(function: fn(&A) -> R) {
        std::hint::black_box(function);
    }
    keep(from_json::<Entry>);
    keep(from_json::<Entry<IgnoredAny>>);
    keep(from_json::<Entry<Parcel<Vec<Event>>>>);
    keep(from_json::<EventList>);
    keep(from_json::<Poll>);
    keep(from_json::<Report>);
    keep(from_json::<RunPage>);
    keep(from_json::<RunView>);
    keep(from_json::<Vec<Entry>>);
    keep(from_json::<Vec<Event>>);
    keep(to_json::<Entry>);
    keep(to_json::<Entry<Parcel<Box<RawValue>>>>);
    keep(to_json::<Orders>);
    keep(to_json::<RunPage>);
    keep(to_json::<RunView>);
    keep(to_raw_json::<Intent>);
    keep(to_raw_json::<Vec<Event>>);
}
