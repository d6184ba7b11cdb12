# shellcheck shell=bash
# The lab's Kerberos realm, LAB.TEST. It rewrites /etc, so it is only for the guest and for with-ganesha's namespaces.
realm=/run/realm
users=(alice bob carol dave)

name_hosts() {
    hostname client.lab.test
    printf '127.0.0.1 localhost\n127.0.0.2 client.lab.test\n%s server.lab.test stranger.lab.test\n' "$1" >/etc/hosts
    printf '%s: files\n' passwd group hosts services protocols rpc >/etc/nsswitch.conf
}

add_users() {
    local name id=4200
    for name in "${users[@]}"; do
        id=$((id + 1))
        sed -i -E "/^($name:|[^:]*:[^:]*:$id:)/d" /etc/passwd /etc/group
        echo "$name:x:$id:$id::/nonexistent:/bin/sh" >>/etc/passwd
        echo "$name:x:$id:" >>/etc/group
    done
    # nfs-ganesha takes a machine's principal for root. The last lines make the kernel's server agree.
    cat >/etc/idmapd.conf <<CONF
[General]
Domain = lab.test
[Mapping]
Nobody-User = nobody
Nobody-Group = nogroup
[Translation]
Method = nsswitch
GSS-Methods = static,nsswitch
[Static]
host/client.lab.test@LAB.TEST = root
CONF
}

# A server honours a ticket for `clockskew` seconds after its end, so that is short.
configure_kerberos() {
    cat >/etc/krb5.conf <<CONF
[libdefaults]
default_realm = LAB.TEST
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
clockskew = 10
default_rcache_name = none:
[realms]
LAB.TEST = {
    kdc = 127.0.0.1
    kdc_listen = 127.0.0.1:88
    kdc_tcp_listen = 127.0.0.1:88
    database_name = $realm/principals
    key_stash_file = $realm/stash
    supported_enctypes = aes256-cts-hmac-sha1-96:normal
}
[logging]
kdc = FILE:$realm/kdc.log
CONF
    rm -f /etc/krb5kdc/kdc.conf /etc/krb5.keytab
}

# The KDC knows nfs/other.lab.test, whose key the server lacks. It does not know nfs/stranger.lab.test.
# Dave's tickets last five seconds.
add_principals() {
    local name
    kdb5_util create -s -P "$(head -c 18 /dev/urandom | base64)"
    {
        printf 'addprinc -randkey %s\n' nfs/{server,other}.lab.test host/client.lab.test "${users[@]}"
        echo "modprinc -maxlife 5s dave"
        echo "ktadd -k $realm/server.keytab nfs/server.lab.test"
        echo "ktadd -k /etc/krb5.keytab host/client.lab.test"
        for name in "${users[@]}"; do echo "ktadd -k $realm/$name.keytab $name"; done
    } | kadmin.local
    for name in "${users[@]}"; do chown "$name" "$realm/$name.keytab"; done
}

# make_realm ADDRESS: the server is server.lab.test there. The caller starts krb5kdc, with -P $realm/kdc.pid.
make_realm() {
    unset "${!KRB5@}" # they would lead to the caller's own realm
    mkdir -m 755 $realm
    name_hosts "$1"
    add_users
    configure_kerberos
    add_principals >$realm/setup.log 2>&1
}
