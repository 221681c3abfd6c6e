//! The macros that declare the model's structs and its string enums.

/// Declares a struct with its JSON names and defaults, each written once.
///
/// JSON gets every field, as Nomad's clients expect. A binary format leaves out a field that has
/// no declared default and is empty, so what is stored never depends on a default's value.
/// A field that Nomad lacks is marked `if set`, and is left out of JSON too while it is empty.
macro_rules! block {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* $field:ident $json:literal $(if $set:ident)?: $type:ty $(= $default:expr)?,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_meta])* #[serde(rename = $json)] pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::block::block!(@default $($default)?),)* }
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use serde::ser::SerializeStruct;
                let wide = serializer.is_human_readable();
                $(let $field = (wide && $crate::block::block!(@shown self.$field, $type $(, $set)?))
                    || $crate::block::block!(@kept self.$field, $type $(, $default)?);)*
                let mut fields = serializer.serialize_struct(stringify!($name), 0 $(+ usize::from($field))*)?;
                $(if $field { fields.serialize_field($json, &self.$field)?; })*
                fields.end()
            }
        }

        impl $crate::Fields for $name {
            fn write_fields<M: serde::ser::SerializeMap>(
                &self,
                map: &mut M,
                is_wanted: impl Fn(&str) -> bool,
            ) -> Result<(), M::Error> {
                $(let is_shown = $crate::block::block!(@shown self.$field, $type $(, $set)?);
                if is_shown && is_wanted($json) { map.serialize_entry($json, &self.$field)?; })*
                Ok(())
            }
        }

        impl $crate::block::Overlay for $name {
            fn overlay(&mut self, over: &Self, is_set: impl Fn(&str) -> bool) {
                $(if is_set($json) { self.$field.clone_from(&over.$field); })*
            }
        }
    };
    (@shown $value:expr, $type:ty) => { true };
    (@shown $value:expr, $type:ty, set) => { $value != <$type>::default() };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@kept $value:expr, $type:ty) => { $value != <$type>::default() };
    (@kept $value:expr, $type:ty, $default:expr) => { true };
}

/// Like `block!`, for a part of a job. Other programs build those, so they must be free to grow.
macro_rules! job_block {
    ($(#[$meta:meta])* pub struct $($rest:tt)*) => {
        $crate::block::block! { $(#[$meta])* #[non_exhaustive] pub struct $($rest)* }
    };
}

/// A record that can write some of its fields, so that an API can show others in their place.
pub trait Fields {
    /// Adds to `map` each field whose JSON name passes `is_wanted`.
    fn write_fields<M: serde::ser::SerializeMap>(
        &self,
        map: &mut M,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), M::Error>;
}

impl<T: Fields> Fields for &T {
    fn write_fields<M: serde::ser::SerializeMap>(
        &self,
        map: &mut M,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), M::Error> {
        T::write_fields(self, map, is_wanted)
    }
}

/// Lets an inner block take from an outer one the fields that it does not set.
pub(crate) trait Overlay {
    /// Copies from `over` each field whose JSON name passes `is_set`.
    fn overlay(&mut self, over: &Self, is_set: impl Fn(&str) -> bool);
}

/// Declares an enum that is written as one of a few words. The first is its default.
macro_rules! words {
    (
        $(#[$meta:meta])*
        pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            /// The word for it in job files and in the API.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                [$(Self::$variant),+][0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

pub(crate) use {block, job_block, words};
