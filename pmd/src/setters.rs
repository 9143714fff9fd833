//! Chained setters for the configuration types.

/// Defines `with_<field>` methods that each set one public field and return the configuration.
macro_rules! setters {
    ($type:ident { $($name:ident($field:ident: $argument:ty);)+ }) => {
        /// Chained setters. Each field says which values it takes.
        impl $type {$(
            #[doc = concat!(
                "Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ")."
            )]
            #[must_use]
            pub fn $name(mut self, $field: $argument) -> $type {
                self.$field = $field.into();
                self
            }
        )+}
    };
}
pub(crate) use setters;
