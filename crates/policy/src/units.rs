//! The quantities, and the ways in which they combine.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub, SubAssign};
use std::time::Duration;

/// Gives `$left` an operator that works on the bare numbers.
macro_rules! operator {
    ($trait:ident::$method:ident, $left:ty, $right:ty => $output:ident) => {
        impl $trait<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$method(other.0))
            }
        }
    };
}

/// A number that adds only to its own kind, scales by a plain number, and divides by its own kind
/// into one.
macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
        pub struct $name(pub f64);

        impl $name {
            /// None of it.
            pub const ZERO: Self = Self(0.0);

            /// The smaller of the two.
            #[inline]
            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            /// The larger of the two.
            #[inline]
            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }
        }

        operator!(Add::add, $name, $name => $name);
        operator!(Sub::sub, $name, $name => $name);

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                self.0 -= other.0;
            }
        }

        impl Neg for $name {
            type Output = Self;

            fn neg(self) -> Self {
                Self(-self.0)
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;

            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Mul<$name> for f64 {
            type Output = $name;

            fn mul(self, quantity: $name) -> $name {
                quantity * self
            }
        }

        impl Div<f64> for $name {
            type Output = Self;

            fn div(self, divisor: f64) -> Self {
                Self(self.0 / divisor)
            }
        }

        impl Div for $name {
            type Output = f64;

            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
                Self(all.map(|each| each.0).sum())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// A product in either order, and its quotient by the second factor.
macro_rules! product {
    ($first:ident * $second:ident = $product:ident) => {
        operator!(Mul::mul, $first, $second => $product);
        operator!(Mul::mul, $second, $first => $product);
        operator!(Div::div, $product, $second => $first);
    };
}

quantity! {
    /// A use of a resource or a limit on it, in percent of one core or one GPU.
    Percent
}
quantity! {
    /// What 1% of a resource costs, in tokens a second.
    Price
}
quantity! {
    /// An income or a cost, in tokens a second.
    TokenRate
}
quantity! {
    /// Savings, a debt or a charge.
    Tokens
}
quantity! {
    /// A time inside this crate. Unlike a [`Duration`], it cannot overflow.
    Seconds
}
quantity! {
    /// An amount of a resource: a use or a limit, summed over time.
    PercentSeconds
}

product!(Percent * Price = TokenRate);
product!(TokenRate * Seconds = Tokens);
product!(Percent * Seconds = PercentSeconds);
product!(PercentSeconds * Price = Tokens);

impl Percent {
    /// All of one core or one GPU.
    pub const WHOLE: Self = Self(100.0);
}

impl PercentSeconds {
    /// All of one core or one GPU for this long.
    pub(crate) fn of(time: Duration) -> Self {
        Percent::WHOLE * Seconds::from(time)
    }
}

impl From<Duration> for Seconds {
    fn from(time: Duration) -> Self {
        Self(time.as_secs_f64())
    }
}

impl Mul<Duration> for TokenRate {
    type Output = Tokens;

    fn mul(self, time: Duration) -> Tokens {
        self * Seconds::from(time)
    }
}
