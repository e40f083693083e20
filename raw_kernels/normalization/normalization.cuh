// The rows of the table that batch_norm_channels.cu fills and batch_norm.cu applies:
// (input - CENTRE) * SCALE + SHIFT, and for a gradient in training, plus grads * GRAD_SCALE.
#pragma import cuvision._ops.normalization.params: CENTRE, SCALE, SHIFT, GRAD_SCALE
