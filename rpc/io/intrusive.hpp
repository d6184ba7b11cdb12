// The intrusive lists and callbacks from which the allocation-free paths are built.
#pragma once

#include <boost/intrusive/list.hpp>

namespace nfsrdma::io {

// Leaves its list when destroyed. The tag tells an object's several hooks apart.
template <class Tag = void>
using ListHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, class Tag = void>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

template <class Container>
auto& take_front(Container& list) {
    auto& front = list.front();
    list.pop_front();
    return front;
}

// A member function bound to an object that outlives it.
class Callback {
public:
    template <auto method, class Object>
    static Callback to(Object* object) {
        return {[](void* bound) { (static_cast<Object*>(bound)->*method)(); }, object};
    }

    void operator()() const { function_(object_); }

private:
    Callback(void (*function)(void*), void* object) : function_(function), object_(object) {}

    void (*function_)(void*);
    void* object_;
};

// What different threads write should lie this far apart. Processors fetch lines in pairs.
inline constexpr size_t cache_line = 128;

// For objects that others point at.
class NonMovable {
public:
    NonMovable() = default;
    NonMovable(const NonMovable&) = delete;
    NonMovable& operator=(const NonMovable&) = delete;

protected:
    ~NonMovable() = default;
};

} // namespace nfsrdma::io
