// Makes CuPy's headers map the masked shuffles onto the plain ones of device.h.
#define HIP_VERSION 70000000
#define HIP_DISABLE_WARP_SYNC_BUILTINS
