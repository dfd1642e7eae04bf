"""From a call to its expected result: binding, type inference, evaluation and gradients."""
