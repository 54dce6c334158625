// XLA's header asks for this one too. Warp's own headers have defined its types already.
#pragma once
