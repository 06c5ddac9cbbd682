//! An average that decays by elapsed time, so that a late tick does not change its meaning.

use std::ops::{AddAssign, Mul, Sub};

/// An exponentially weighted moving average. Until it has seen one time constant, it is the plain
/// mean of what it has seen, so it does not lean towards an arbitrary first value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ewma<T = f64> {
    value: T,
    mass: f64,
}

impl<T: Copy + AddAssign + Sub<Output = T> + Mul<f64, Output = T>> Ewma<T> {
    /// An average that has settled on `value`.
    pub(crate) fn settled(value: T) -> Self {
        Self { value, mass: 1.0 }
    }

    /// Takes in a `value` that held for `elapsed` seconds.
    pub fn add(&mut self, value: T, elapsed: f64, time_constant: f64) {
        let gain = -(-elapsed / time_constant).exp_m1();
        self.mass += gain * (1.0 - self.mass);
        if self.mass > 0.0 {
            self.value += (value - self.value) * (gain / self.mass);
        }
    }

    /// The average so far.
    pub fn get(self) -> T {
        self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_step_equals_many_short_ones() {
        let (mut long, mut short) = (Ewma::settled(10f64), Ewma::settled(10.0));
        long.add(50.0, 1.0, 2.0);
        (0..10).for_each(|_| short.add(50.0, 0.1, 2.0));
        assert!((long.get() - short.get()).abs() < 1e-9);
        assert!((long.get() - (50.0 - 40.0 * (-0.5f64).exp())).abs() < 1e-9);
    }

    #[test]
    fn the_first_value_is_taken_whole() {
        let mut average = Ewma::<f64>::default();
        average.add(80.0, 0.1, 60.0);
        assert!((average.get() - 80.0).abs() < 1e-9);
    }
}
