-- is_display says whether a program is a display server or one of the driver's daemons.
-- These get no share of a GPU, and are never idle.
CREATE OR REPLACE FUNCTION gpuyard_store.is_display(program text)
RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(
    program = 'X' OR lower(program) IN (
        'xorg', 'xorg.bin', 'xwayland', 'xvnc',
        'gnome-shell', 'mutter', 'kwin', 'kwin_x11', 'kwin_wayland', 'plasmashell',
        'sway', 'hyprland', 'weston', 'cinnamon', 'xfwm4',
        'gdm', 'sddm-greeter',
        'dwm.exe', 'explorer.exe',
        'nvidia-persistenced', 'nvidia-cuda-mps-server'
    ),
    false
);
