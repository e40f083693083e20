// The rows of the table that batch_norm_channels.cu fills and batch_norm.cu applies:
// (input - CENTRE) * SCALE + SHIFT, and for a gradient in training, plus grads * GRAD_SCALE.
enum Coefficient { CENTRE, SCALE, SHIFT, GRAD_SCALE };
