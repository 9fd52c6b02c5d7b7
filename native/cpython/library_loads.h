// Patches a library as soon as Python runs again after its loading, with no standing hook.
#pragma once

namespace proflens {

void watch_library_loads();

}  // namespace proflens
